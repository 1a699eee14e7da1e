"""Let SimpleMKL choose among 403 kernels, and show which measurements of a tumour it keeps."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelsight import SimpleMKLClassifier, kernel_family

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

kernels = kernel_family([None, *X.columns])
mkl = SimpleMKLClassifier(kernels, C=1000)
model = make_pipeline(StandardScaler().set_output(transform="pandas"), mkl).fit(X_train, y_train)

print(f"Accuracy {model.score(X_test, y_test):.3f}, at a duality gap of {mkl.duality_gap_[0]:.1e}")
for weight, kernel in zip(mkl.kernel_weights_[0], kernels, strict=True):
    if weight > 0:
        print(f"{weight:.3f}  {kernel}")
