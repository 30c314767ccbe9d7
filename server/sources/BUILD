load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

cc_directory(
    name = "sources",
    visibility = [
        "//server/cluster:__pkg__",
        "//server/config:__pkg__",
        "//server/formats:__pkg__",
        "//server/loader:__pkg__",
        "//server/rpc:__pkg__",
        "//server/store:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = [
        "//common",
        "//server/base",
        "//server/model",
        "@env//:absl",
        "@env//:aws_auth",
        "@env//:curl",
    ],
)

cc_unit_test(
    name = "remote_file_test",
    deps = [
        ":sources",
        "//tests/support:scratch",
    ],
)
