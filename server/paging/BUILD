load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

# The server's side of early and paged datasets. It knows neither gRPC nor CUDA.
cc_directory(
    name = "paging",
    visibility = [
        "//server/config:__pkg__",
        "//server/service:__pkg__",
    ],
    deps = [
        "//common",
        "//common:board",
        "//server/base",
        "//server/device",
        "//server/loader",
    ],
)

cc_unit_test(
    name = "paging_test",
    tags = ["tsan"],
    deps = [
        ":paging",
        "//client/streaming:kernels",
        "//server/device",
        "//tests/support:scratch",
    ],
)
