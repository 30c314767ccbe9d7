load("//bazel:cc.bzl", "cc_directory", "cc_unit_test", "cuda_image")

cc_library(
    name = "digest_kernel",
    hdrs = ["digest_kernel.h"],
    visibility = ["//tests/stand_in:__pkg__"],
)

cuda_image(
    name = "digest_image",
    src = "digest_kernel.cu",
    hdrs = ["digest_kernel.h"],
)

cc_directory(
    name = "device",
    exclude = ["digest_kernel.h"],
    visibility = [
        "//server:__pkg__",
        "//server/budget:__pkg__",
        "//server/loader:__pkg__",
        "//server/paging:__pkg__",
        "//server/registry:__pkg__",
        "//server/replica:__pkg__",
        "//server/service:__pkg__",
        "//server/store:__pkg__",
        "//tests/benchmarks:__pkg__",
    ],
    deps = [
        ":digest_image",
        ":digest_kernel",
        "//common",
        "//server/base",
        "//server/model",
    ],
)

cc_unit_test(
    name = "staging_pool_test",
    tags = ["tsan"],
    deps = [":device"],
)
