"""Ship the top-level configs/ inside the package, so that they can be named after an install."""

from setuptools import find_namespace_packages, find_packages, setup

config_folders = find_namespace_packages("configs", exclude=["*__pycache__"])

setup(
    packages=[
        *find_packages(include=["vdfd_seg*"]),
        "vdfd_seg.configs",
        *(f"vdfd_seg.configs.{folder}" for folder in config_folders),
    ],
    package_dir={"vdfd_seg": "vdfd_seg", "vdfd_seg.configs": "configs"},
    package_data={"vdfd_seg": ["py.typed"], "vdfd_seg.evaluation": ["*.jinja"]},
)
