load("//bazel:cc.bzl", "cc_module", "cc_unit_test")

cc_module(
    name = "yaml",
    deps = [
        "//common:error",
        "//common:owned",
        "@env//:absl",
        "@env//:yaml",
    ],
)

cc_module(
    name = "values",
    deps = [
        ":yaml",
        "//common:url",
    ],
)

cc_module(
    name = "tenants",
    visibility = [
        "//server:__pkg__",
        "//server/rpc:__pkg__",
    ],
    deps = [
        ":values",
        "//common:quantity",
        "//common:socket_path",
        "//server/catalog:tenant",
        "//server/sources:prefixes",
    ],
)

cc_module(
    name = "cluster",
    visibility = ["//server/rpc:__pkg__"],
    deps = [":tenants"],
)

cc_module(
    name = "config_file",
    deps = [
        ":cluster",
        ":tenants",
        "//common:handle_kind",
        "//server/catalog:names",
        "//server/loader:source",
        "//server/sources:local",
        "//server/streaming:page_cache",
    ],
)

cc_module(
    name = "declarations",
    deps = [
        ":config_file",
        "//server/catalog",
    ],
)

cc_module(
    name = "configuration",
    visibility = [
        "//server:__pkg__",
        "//server/rpc:__pkg__",
        "//server/telemetry:__pkg__",
    ],
    deps = [
        ":declarations",
        "//common:socket_path",
        "//server/telemetry:log",
    ],
)

cc_unit_test(
    name = "declarations_test",
    tags = ["tsan"],
    deps = [
        ":declarations",
        "//server/catalog:catalog_fixture",
    ],
)
