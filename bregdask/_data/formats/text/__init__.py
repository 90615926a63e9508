"""Lines of text: CSV and its relatives, ARFF, time series and word vectors."""
