"""Fill the kernel cache. Kernels compile on import, so import every module that can hold one."""

import pkgutil
from importlib import import_module

import wzfl

for module in pkgutil.walk_packages(wzfl.__path__, "wzfl."):
    import_module(module.name)
