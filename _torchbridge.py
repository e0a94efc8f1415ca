"""The module that StridedView names as its own, so that pickle can find the class.

cuda.core takes any object with a data_ptr for a tensor, and reads it as one, if the name of its
module starts with "torch".
"""

from torchbridge import StridedView as StridedView
