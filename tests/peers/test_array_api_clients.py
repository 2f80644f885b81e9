import einops.array_api as einops
import numpy as np
import pytest
from support import assert_same, run_python

import tensorlib as tl


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: einops.rearrange(x, "b (h p) w -> b h (p w)", p=2),
        lambda x: einops.rearrange([x, x], "n b h w -> b (n h) w"),
        lambda x: einops.reduce(x, "b (h p) w -> w h", "max", p=2),
        lambda x: einops.reduce(x, "b h w -> h", "mean"),
        lambda x: einops.repeat(x, "b h w -> b h (w n)", n=3),
        lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "b * w"), "b * w")[1],
    ],
)
def test_einops(operation):
    a = np.arange(48.0).reshape(2, 4, 6)
    assert_same(operation(tl.tensor(a)), operation(a))


@pytest.mark.parametrize(
    "estimator",
    [
        "decomposition.PCA(5, svd_solver='full')",
        "decomposition.PCA(5, svd_solver='covariance_eigh', whiten=True)",
        "preprocessing.MinMaxScaler()",
        "preprocessing.StandardScaler()",
    ],
)
def test_scikit_learn(estimator):
    code = f"""
        from sklearn import config_context, datasets, decomposition, preprocessing
        x = datasets.load_digits().data
        expected = {estimator}.fit(x)
        with config_context(array_api_dispatch=True):
            fitted = {estimator}.fit(tl.tensor(x))
            result = fitted.transform(tl.tensor(x))
            back = fitted.inverse_transform(result)
        np.testing.assert_allclose(result, expected.transform(x), atol=1e-9)
        np.testing.assert_allclose(back, expected.inverse_transform(result.numpy()), atol=1e-9)
        print(type(result).__name__, type(back).__name__)
    """
    assert run_python(code, SCIPY_ARRAY_API="1") == "Tensor Tensor"  # which must precede its import
