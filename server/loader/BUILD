load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

cc_directory(
    name = "loader",
    visibility = [
        "//server/catalog:__pkg__",
        "//server/config:__pkg__",
        "//server/streaming:__pkg__",
        "//tests/benchmarks:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = [
        "//common:digest",
        "//common:error",
        "//common:owned",
        "//server/formats",
        "//server/memory",
        "//server/sources",
        "//server/system:control_group",
    ],
)

cc_unit_test(
    name = "crew_test",
    tags = ["tsan"],
    deps = [":loader"],
)

cc_unit_test(
    name = "loader_test",
    tags = ["tsan"],
    deps = [
        ":loader",
        "//server/memory",
        "//tests/fuzz:specimens",
        "//tests/support:scratch",
    ],
)
