"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), which has MNIST's layout."""

from typing import ClassVar

from benchlib.ml.datasets._published import published_options
from benchlib.ml.datasets.mnist import Mnist


class FashionMnist(Mnist):
    summary = "Fashion-MNIST's 28×28 photographs of clothes, stored as PNGs."
    options: ClassVar = published_options("fashion-mnist", "train", "test")
    torchvision_folder: ClassVar = "FashionMNIST"
    site: ClassVar = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
    md5: ClassVar = {
        "train": ("8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe"),
        "test": ("bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310"),
    }
    names = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


COMPONENT = FashionMnist()
