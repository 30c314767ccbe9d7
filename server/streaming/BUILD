load("//bazel:cc.bzl", "cc_module", "cc_unit_test")

# The server's side of early and paged datasets. Like the catalog, it knows neither gRPC nor CUDA.

cc_module(
    name = "page_cache",
    visibility = ["//server/config:__pkg__"],
    deps = [
        "//client:device",
        "//common:error",
    ],
)

cc_module(
    name = "pager",
    visibility = ["//server/catalog:__pkg__"],
    deps = [
        ":page_cache",
        "//server/loader:inspection",
        "//server/memory:device",
    ],
)

cc_module(
    name = "usher",
    visibility = ["//server/rpc:__pkg__"],
    deps = [
        ":pager",
        "//common:host_mapping",
        "//server/loader:arrivals",
    ],
)

cc_unit_test(
    name = "paging_test",
    tags = ["tsan"],
    deps = [
        ":usher",
        "//client/streaming:kernels",
        "//server/memory:host_lane",
        "//tests/support:scratch",
    ],
)
