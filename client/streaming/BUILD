load("//bazel:cc.bzl", "cc_directory", "cuda_image")

# The reader's side of early and paged datasets.

cc_library(
    name = "kernels",
    hdrs = ["kernels.h"],
    visibility = [
        "//server/paging:__pkg__",
        "//tests/stand_in:__pkg__",
    ],
    deps = ["//client:device"],
)

cuda_image(
    name = "image",
    src = "kernels.cu",
    hdrs = ["kernels.h"],
)

cc_directory(
    name = "streaming",
    copts = ["-Os"],
    exclude = ["kernels.h"],
    visibility = ["//client:__pkg__"],
    deps = [
        ":image",
        ":kernels",
        "//client",
    ],
    alwayslink = True,
)
