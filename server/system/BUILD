load("//bazel:cc.bzl", "cc_module", "cc_unit_test")

cc_module(
    name = "control_group",
    visibility = [
        "//server/loader:__pkg__",
        "//server/memory:__pkg__",
    ],
)

cc_unit_test(
    name = "control_group_test",
    deps = [
        ":control_group",
        "//tests/support:scratch",
    ],
)
