load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "store",
    visibility = [
        "//server/catalog:__pkg__",
    ],
    deps = [
        "//common:digest",
        "//common:error",
        "//common:fd",
        "//common:id",
        "//common:owned",
        "//server/base",
        "//server/device",
        "//server/model",
        "//server/sources",
        "@env//:crypto",
        "@env//:sqlite",
    ],
)
