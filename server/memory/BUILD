load("//bazel:cc.bzl", "cc_module")

package(default_visibility = [
    "//server:__pkg__",
    "//server/catalog:__pkg__",
    "//server/loader:__pkg__",
    "//server/streaming:__pkg__",
    "//tests/benchmarks:__pkg__",
])

cc_library(
    name = "lane",
    hdrs = ["lane.h"],
    deps = ["//common:error"],
)

cc_library(
    name = "host_lane",
    hdrs = ["host_lane.h"],
    deps = [":lane"],
)

cc_module(
    name = "gpu_lane",
    visibility = ["//visibility:private"],
    deps = [
        ":lane",
        "//common:gpu",
    ],
)

cc_module(
    name = "device",
    deps = [
        ":lane",
        "//common:device_id",
        "//common:digest",
        "//common:error",
        "//common:fd",
        "//common:handle_kind",
    ],
)

cc_module(
    name = "host_device",
    deps = [
        ":device",
        ":host_lane",
        "//common:host_mapping",
        "//server/system:control_group",
    ],
)

cc_module(
    name = "nvml",
    visibility = ["//visibility:private"],
    deps = [":device"],
)

cc_module(
    name = "conveyor",
    visibility = ["//visibility:private"],
    deps = [
        ":device",
        "//common:gpu",
    ],
)

cc_module(
    name = "gpu_context",
    visibility = ["//visibility:private"],
    deps = [
        ":conveyor",
        "//common:gpu",
    ],
)

cc_module(
    name = "gpu_device",
    visibility = [
        "//server:__pkg__",
        "//tests/benchmarks:__pkg__",
    ],
    deps = [
        ":device",
        ":gpu_context",
        ":gpu_lane",
        ":nvml",
    ],
)
