load("//bazel:cc.bzl", "cc_module")

cc_module(
    name = "output",
    deps = [
        "//common:error",
        "//proto:messages",
    ],
)

cc_module(
    name = "server",
    deps = [
        "//client",
        "//client:requests",
        "//client:target",
        "//proto:messages",
    ],
)

cc_module(
    name = "progress",
    deps = [":server"],
)

cc_module(
    name = "inspect",
    deps = [
        ":output",
        ":server",
        "//common:handle_kind",
    ],
)

cc_module(
    name = "change",
    deps = [
        ":output",
        ":progress",
        ":server",
        "//client:hints",
        "//client:requests",
    ],
)

cc_module(
    name = "verify",
    deps = [
        ":output",
        ":server",
    ],
)

cc_module(
    name = "ready",
    deps = [":server"],
)

cc_module(
    name = "install",
    deps = [":server"],
)

cc_module(
    name = "doctor",
    deps = [
        ":inspect",
        ":output",
        ":ready",
        ":server",
    ],
)

cc_module(
    name = "child",
    deps = ["//common:error"],
)

cc_module(
    name = "run",
    deps = [
        ":child",
        ":server",
        "//shim:report",
        "//shim:settings",
    ],
)

cc_binary(
    name = "resident",
    srcs = ["main.cc"],
    visibility = ["//deploy:__pkg__"],
    deps = [
        ":change",
        ":doctor",
        ":inspect",
        ":install",
        ":ready",
        ":run",
        ":verify",
        "//common:format",
        "//common:release",
        "@env//:absl",
    ],
)
