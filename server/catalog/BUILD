load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

# The concurrent core. It knows neither gRPC nor CUDA, and uses std::mutex, so that TSan sees all.
cc_directory(
    name = "catalog",
    exclude = ["catalog_fixture.h"],
    units = 2,
    visibility = [
        "//server:__pkg__",
        "//server/config:__pkg__",
        "//server/rpc:__pkg__",
        "//server/telemetry:__pkg__",
    ],
    deps = [
        "//common:device_id",
        "//common:digest",
        "//common:error",
        "//common:fd",
        "//common:handle_kind",
        "//common:id",
        "//common:owned",
        "//common:quantity",
        "//server/device",
        "//server/formats",
        "//server/loader",
        "//server/paging",
        "//server/sources",
        "//server/store",
    ],
)

cc_library(
    name = "catalog_fixture",
    testonly = True,
    hdrs = ["catalog_fixture.h"],
    visibility = ["//server/config:__pkg__"],
    deps = [
        ":catalog",
        "//server/device",
        "//tests/support:scratch",
    ],
)

[cc_unit_test(
    name = name,
    tags = ["tsan"],
    deps = [
        ":catalog",
        ":catalog_fixture",
    ],
) for name in [
    "admission_test",
    "drafting_test",
    "leasing_test",
    "registration_test",
]]
