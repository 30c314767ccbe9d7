load("//bazel:cc.bzl", "cc_module", "cc_unit_test")

package(default_visibility = [
    "//server/catalog:__pkg__",
    "//server/streaming:__pkg__",
    "//tests/benchmarks:__pkg__",
    "//tests/fuzz:__pkg__",
])

cc_library(
    name = "source",
    hdrs = ["source.h"],
    visibility = [
        "//server/catalog:__pkg__",
        "//server/config:__pkg__",
    ],
    deps = [
        "//server/formats:format",
        "//server/sources:location",
    ],
)

cc_module(
    name = "inspection",
    deps = [
        ":source",
        "//server/formats:dtype",
        "//server/formats:layout",
        "//server/sources:locate",
    ],
)

cc_library(
    name = "errand",
    hdrs = ["errand.h"],
    deps = [":arrivals"],
)

cc_module(
    name = "arrivals",
    deps = [
        "//common:error",
        "//server/formats:layout",
    ],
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
        "//tests/fuzz:specimens",
        "//tests/support:scratch",
    ],
)
