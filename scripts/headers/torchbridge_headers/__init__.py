"""What an extension needs of torchbridge while it is built. At run time it needs torchbridge."""

import os


def get_include() -> str:
    """The folder of the C and C++ headers, to put on the include path."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")
