"""Write the 1,797 handwritten digits of Alpaydin and Kaynak that scikit-learn ships.

digits.csv has them all. train.csv has two in three of them, and new.csv the rest.
"""

from sklearn.datasets import load_digits

pixels, digit = load_digits(return_X_y=True, as_frame=True)
pixels.columns = [f"p{number}" for number in range(64)]
table = pixels.astype(int).assign(digit=digit)
table.to_csv("digits.csv", index=False)
table[table.index % 3 > 0].to_csv("train.csv", index=False)
table[table.index % 3 == 0].to_csv("new.csv", index=False)
