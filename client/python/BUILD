load("//bazel:cc.bzl", "cc_embeddable_library")

cc_embeddable_library(
    name = "resident/_native.abi3.so",
    srcs = [
        "dlpack.cc",
        "file_opens.cc",
        "loading.cc",
        "native.cc",
        "native.h",
        "streaming.cc",
        "values.cc",
        "values.h",
    ],
    linkopts = ["-ldl"],
    exports = "exports.lds",
    deps = [
        "//client:resident",
        "//common:text",
    ],
)

filegroup(
    name = "package",
    srcs = glob([
        "resident/*.py",
        "resident/*.pyi",
    ]) + [
        "resident/_native.abi3.so",
        "resident/py.typed",
    ],
    visibility = ["//deploy:__pkg__"],
)

filegroup(
    name = "autoload",
    srcs = ["resident/autoload/sitecustomize.py"],
    visibility = ["//deploy:__pkg__"],
)

filegroup(
    name = "torch",
    srcs = glob(["resident/torch/*.py"]),
    visibility = ["//deploy:__pkg__"],
)
