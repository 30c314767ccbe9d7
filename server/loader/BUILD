load("//bazel:cc.bzl", "cc_module", "cc_unit_test")

package(default_visibility = [
    "//server/catalog:__pkg__",
    "//tests/benchmarks:__pkg__",
])

cc_module(
    name = "inspection",
    deps = [
        "//server/formats:format",
        "//server/formats:layout",
        "//server/sources:direct_reader",
        "//server/sources:file",
    ],
)

cc_library(
    name = "errand",
    hdrs = ["errand.h"],
    deps = ["//common:error"],
)

cc_module(
    name = "crew",
    deps = [":errand"],
)

cc_module(
    name = "loader",
    deps = [
        ":crew",
        ":errand",
        ":inspection",
        "//common:digest",
        "//common:owned",
        "//server/memory:device",
        "//server/system:control_group",
    ],
)

cc_unit_test(
    name = "crew_test",
    tags = ["tsan"],
    deps = [":crew"],
)

cc_unit_test(
    name = "loader_test",
    tags = ["tsan"],
    deps = [
        ":loader",
        "//server/memory:host_device",
        "//tests/support:scratch",
    ],
)
