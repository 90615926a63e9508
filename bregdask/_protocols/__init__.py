"""Which rows are compared with which: leave-one-out, groups, folds, hold-outs and queries."""
