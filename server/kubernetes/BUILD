load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

cc_directory(
    name = "kubernetes",
    visibility = ["//server:__pkg__"],
    deps = [
        "//common",
        "//server/cluster",
        "//server/config",
        "//server/service",
        "//server/telemetry:log",
        "@env//:absl",
        "@env//:crypto",
        "@env//:curl",
    ],
)

cc_unit_test(
    name = "placement_test",
    deps = [":kubernetes"],
)
