"""Lets SGLang import its compiled kernels, whose wheel needs a GPU. Calling one fails the test."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*_, **__):
        raise NotImplementedError(f"the stand-in has no kernel {name}")

    return absent
