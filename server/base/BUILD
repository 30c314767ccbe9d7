load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

cc_directory(
    name = "base",
    visibility = [
        "//server:__subpackages__",
    ],
    deps = [
        "//common",
    ],
)

cc_unit_test(
    name = "control_group_test",
    deps = [
        ":base",
        "//tests/support:scratch",
    ],
)

cc_unit_test(
    name = "worker_pool_test",
    tags = ["tsan"],
    deps = [":base"],
)
