"""`review`: a local web page on which a person labels images, while the project's model learns from the answers."""

import sys
from types import ModuleType

from ssl_toolbox.review.server import review


class _Package(ModuleType):
    """`ssl_toolbox.review` names both this package and the command's function, so the package can be called."""

    __call__ = __wrapped__ = staticmethod(review)


sys.modules[__name__].__class__ = _Package
