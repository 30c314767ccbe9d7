load("//bazel:cc.bzl", "cc_module", "cuda_image")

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

cc_module(
    name = "gpu_feed",
    copts = ["-Os"],
    textual_hdrs = [":image"],
    deps = [
        ":kernels",
        "//client",
    ],
)

cc_module(
    name = "feed",
    copts = ["-Os"],
    deps = [
        ":gpu_feed",
        "//client",
    ],
)

cc_library(
    name = "c_api",
    srcs = ["c_api.cc"],
    copts = ["-Os"],
    visibility = ["//client:__pkg__"],
    deps = [
        ":feed",
        "//client",
    ],
    alwayslink = True,
)
