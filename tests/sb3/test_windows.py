"""SB3's `render("human")` needs an OpenCV with windows, which the `image` extra's is not."""

import sys
from functools import partial
from unittest import mock

import cv2
import pytest

from supersuit_next import sb3
from tests.toys import Toy


@pytest.fixture
def envs():
    envs = sb3.make_vec(partial(Toy, render_mode="rgb_array"), 2)
    envs.reset()
    return envs


@pytest.mark.parametrize("installed", [cv2, None], ids=["headless", "missing"])
def test_the_error_says_what_to_install(envs, monkeypatch, installed):
    monkeypatch.setitem(sys.modules, "cv2", installed)
    with pytest.raises(ImportError, match="pip install opencv-python"):
        envs.render("human")


def test_an_opencv_with_windows_gets_the_frames(envs, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", windows := mock.Mock())
    envs.render("human")
    assert windows.imshow.call_args.args[1].shape[-1] == 3
