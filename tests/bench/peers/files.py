"""The usual readers of a GloVe text file."""

from method import Call


def loadtxt(path: str, dim: int) -> Call:
    """The values alone: it leaves the words out."""
    import numpy as np

    columns = range(1, dim + 1)
    return Call(
        lambda: np.loadtxt(path, dtype=np.float32, usecols=columns, comments=None), once=True
    )


def gensim(path: str) -> Call:
    """With no_header it reads the file twice, the first time to count the lines."""
    from gensim.models import KeyedVectors

    return Call(lambda: KeyedVectors.load_word2vec_format(path, no_header=True), once=True)
