"""How files start that people have in place of a model, its weights or its inputs."""

LFS_POINTER = rb"version https://git-lfs"
WEB_PAGE = rb"(?i)\s*<(!doctype|html)"
PICKLE = rb"\x80[\x02-\x05]"
