load("//bazel:cc.bzl", "cc_module", "cc_unit_test")

# The concurrent core. It knows neither gRPC nor CUDA, and uses std::mutex, so that TSan sees all.

cc_module(
    name = "version",
    deps = [
        "//common:digest",
        "//server/formats:layout",
    ],
)

cc_library(
    name = "patience",
    hdrs = ["patience.h"],
    visibility = ["//server/rpc:__pkg__"],
    deps = ["//common:error"],
)

cc_module(
    name = "turns",
    deps = [
        ":patience",
        "//common:owned",
    ],
)

cc_library(
    name = "replica_event",
    hdrs = ["replica_event.h"],
    visibility = ["//server/telemetry:__pkg__"],
    deps = ["//common:device_id"],
)

cc_module(
    name = "names",
    visibility = [
        "//server/config:__pkg__",
        "//server/rpc:__pkg__",
    ],
    deps = [
        "//common:digest",
        "//common:error",
        "//server/loader:source",
    ],
)

cc_module(
    name = "devices",
    deps = ["//server/memory:device"],
)

cc_library(
    name = "tenant",
    hdrs = ["tenant.h"],
    visibility = ["//server/config:__pkg__"],
)

cc_module(
    name = "receipt",
    deps = [
        ":leases",
        "//common:device_id",
        "//common:handle_kind",
        "@env//:crypto",
    ],
)

cc_module(
    name = "leases",
    deps = [
        ":patience",
        ":tenant",
        ":version",
        "//common:id",
    ],
)

cc_module(
    name = "budgets",
    deps = [
        ":devices",
        "//common:quantity",
    ],
)

cc_library(
    name = "demand",
    hdrs = ["demand.h"],
    deps = [
        ":patience",
        ":version",
        "//server/loader:errand",
    ],
)

cc_module(
    name = "line",
    deps = ["//server/loader:errand"],
)

cc_module(
    name = "promises",
    deps = [":patience"],
)

cc_module(
    name = "room",
    deps = [
        ":demand",
        ":line",
        ":promises",
        ":tenant",
        "//common:owned",
        "//server/memory:device",
    ],
)

cc_library(
    name = "allotment",
    hdrs = ["allotment.h"],
    deps = [":room"],
)

cc_module(
    name = "shelf",
    deps = [":replica"],
)

cc_module(
    name = "replica",
    deps = [
        ":allotment",
        ":devices",
        ":leases",
        ":receipt",
        "//server/streaming:pager",
    ],
)

cc_library(
    name = "replicas",
    srcs = [
        "replicas.cc",
        "replicas_leasing.cc",
        "replicas_returning.cc",
    ],
    hdrs = ["replicas.h"],
    deps = [
        ":demand",
        ":replica_event",
        ":shelf",
        ":version",
        "//common:owned",
    ],
)

cc_module(
    name = "recognizer",
    deps = [
        ":demand",
        ":turns",
        ":version",
        "//common:id",
        "//server/loader",
    ],
)

cc_module(
    name = "sqlite",
    deps = [
        "//common:digest",
        "//common:error",
        "//common:owned",
        "@env//:sqlite",
    ],
)

cc_library(
    name = "disk",
    hdrs = ["disk.h"],
    deps = ["//common:fd"],
)

cc_module(
    name = "schema",
    deps = [
        ":disk",
        ":sqlite",
        "//common:id",
    ],
)

cc_module(
    name = "records",
    visibility = ["//server/rpc:__pkg__"],
    deps = ["//server/loader:inspection"],
)

cc_library(
    name = "peers",
    hdrs = ["peers.h"],
    visibility = ["//server/rpc:__pkg__"],
    deps = [
        ":version",
        "//server/loader:inspection",
    ],
)

cc_module(
    name = "bids",
    deps = [":peers"],
)

cc_module(
    name = "supply",
    deps = [
        ":bids",
        ":demand",
        "//common:id",
        "//server/loader",
    ],
)

cc_module(
    name = "store",
    deps = [
        ":records",
        ":schema",
        ":version",
        "//common:handle_kind",
        "//server/loader:inspection",
    ],
)

cc_module(
    name = "vault",
    deps = [
        ":disk",
        ":store",
        "//server/memory:device",
        "//server/sources:local",
    ],
)

cc_module(
    name = "registry",
    deps = [
        ":replicas",
        ":store",
        ":vault",
    ],
)

cc_module(
    name = "shortage",
    deps = [
        ":replica",
        ":room",
    ],
)

cc_module(
    name = "admission",
    deps = [
        ":allotment",
        ":replicas",
        ":shortage",
    ],
)

cc_module(
    name = "drafts",
    deps = [
        ":admission",
        ":names",
        ":registry",
        ":replicas",
        ":turns",
        "//server/formats:offer",
    ],
)

cc_library(
    name = "pool",
    hdrs = ["pool.h"],
    deps = [
        ":admission",
        ":bids",
        ":budgets",
        ":turns",
    ],
)

ABOVE = [
    "//server:__pkg__",
    "//server/config:__pkg__",
    "//server/rpc:__pkg__",
    "//server/telemetry:__pkg__",
]

cc_library(
    name = "catalog",
    srcs = [
        "catalog.cc",
        "catalog_copying.cc",
        "catalog_loading.cc",
        "catalog_sharing.cc",
        "catalog_streaming.cc",
    ],
    hdrs = ["catalog.h"],
    visibility = ABOVE,
    deps = [
        ":drafts",
        ":names",
        ":pool",
        ":recognizer",
        ":registry",
        ":supply",
        "//server/loader",
    ],
)

cc_module(
    name = "catalogs",
    visibility = ABOVE,
    deps = [":catalog"],
)

cc_module(
    name = "hand_back",
    visibility = ["//server/rpc:__pkg__"],
    deps = [":catalog"],
)

cc_module(
    name = "verify",
    visibility = ["//server/rpc:__pkg__"],
    deps = [":read"],
)

cc_module(
    name = "read",
    visibility = ["//server/rpc:__pkg__"],
    deps = [":catalog"],
)

cc_module(
    name = "stock",
    visibility = ["//server/rpc:__pkg__"],
    deps = [":catalog"],
)

cc_module(
    name = "prefetcher",
    visibility = ["//server/rpc:__pkg__"],
    deps = [":catalog"],
)

cc_library(
    name = "catalog_fixture",
    testonly = True,
    hdrs = ["catalog_fixture.h"],
    visibility = ["//server/config:__pkg__"],
    deps = [
        ":catalogs",
        "//server/memory:host_device",
        "//tests/support:scratch",
    ],
)

[cc_unit_test(
    name = name,
    tags = ["tsan"],
    deps = [
        ":catalog_fixture",
        ":hand_back",
        ":prefetcher",
        ":verify",
    ],
) for name in [
    "admission_test",
    "drafting_test",
    "leasing_test",
    "registration_test",
]]
