load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

# The operations. This layer and all below it use no gRPC, so that TSan sees all of their locking.
cc_directory(
    name = "service",
    exclude = ["service_fixture.h"],
    units = 2,
    visibility = [
        "//server:__pkg__",
        "//server/config:__pkg__",
        "//server/kubernetes:__pkg__",
        "//server/rpc:__pkg__",
        "//server/telemetry:__pkg__",
    ],
    deps = [
        "//common",
        "//server/base",
        "//server/budget",
        "//server/cluster",
        "//server/device",
        "//server/formats",
        "//server/lease",
        "//server/loader",
        "//server/model",
        "//server/paging",
        "//server/registry",
        "//server/replica",
        "//server/store",
    ],
)

cc_library(
    name = "service_fixture",
    testonly = True,
    hdrs = ["service_fixture.h"],
    visibility = ["//server/config:__pkg__"],
    deps = [
        ":service",
        "//server/device",
        "//tests/support:scratch",
    ],
)

# The tests are one program, because most of each one's build time would go to the same headers.
cc_unit_test(
    name = "service_test",
    srcs = glob(["*_test.cc"]),
    tags = ["tsan"],
    deps = [":service_fixture"],
)
