"""Write digits.csv: the 1,797 handwritten digits of Alpaydin and Kaynak that scikit-learn ships."""

from sklearn.datasets import load_digits

pixels, digit = load_digits(return_X_y=True, as_frame=True)
pixels.columns = [f"p{number}" for number in range(64)]
pixels.astype(int).assign(digit=digit).to_csv("digits.csv", index=False)
