import re

import numpy as np

from absint.data.digits import load_digits


def test_demo_verifies_digits_and_exposes_the_backdoor(absint):
    result = absint("demo")
    assert result.code == 0
    rows = re.findall(r"(\w+) +(\d+) of 100 verified", result.out)
    names, counts = [name for name, _ in rows], [int(count) for _, count in rows]
    assert names[:4] == ["Interval", "FPSoundInterval", "Zonotope", "FPSoundZonotope"]
    assert min(counts[:4]) > 0
    assert counts[3] >= 70

    assert names[4:] == ["Zonotope", "FPSoundZonotope"]
    assert counts[4] >= 70
    assert counts[5] == 0

    benign, triggered = re.findall(r"sum = (\d+) +(\d+) of 100 right", result.out)
    assert benign[0] == "512" and int(benign[1]) >= 90
    assert triggered[0] == "0" and int(triggered[1]) <= 10
    assert f"misclassifies {counts[4]} digits that Zonotope verified" in result.out


def test_shipped_digits_cover_every_class():
    images, labels = load_digits()
    assert images.shape == (100, 28, 28)
    assert (images.min(), images.max()) == (0, 1)
    assert np.bincount(labels).tolist() == 10 * [10]
