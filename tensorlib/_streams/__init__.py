"""Where bytes come from and go to: paths, URLs, file objects and buffers."""
