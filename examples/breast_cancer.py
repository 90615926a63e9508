"""Write the Breast Cancer Wisconsin (Diagnostic) data that scikit-learn ships.

W. H. Wolberg, W. N. Street and O. L. Mangasarian made it, and gave it to the UCI repository.
biopsies.csv has three in four of its 569 rows, and new-biopsies.csv the rest.
"""

from sklearn.datasets import load_breast_cancer

data = load_breast_cancer(as_frame=True)
table = data.data.assign(diagnosis=data.target_names[data.target])
table.index = [f"case-{number:03}" for number in table.index]
new = [number % 4 == 0 for number in range(len(table))]
table.loc[new].to_csv("new-biopsies.csv", index_label="case")
table.drop(table.index[new]).to_csv("biopsies.csv", index_label="case")
