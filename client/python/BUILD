load("//bazel:cc.bzl", "cc_directory", "cc_embeddable_library")

cc_directory(
    name = "native",
    deps = [
        "//client:resident",
        "//common",
    ],
    alwayslink = True,
)

cc_embeddable_library(
    name = "resident/_native.abi3.so",
    exports = "exports.lds",
    deps = [":native"],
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
    name = "engines",
    srcs = glob(["resident/engines/*.py"]),
    visibility = ["//deploy:__pkg__"],
)

filegroup(
    name = "plugins",
    srcs = glob(["resident_plugins-1.dist-info/*"]),
    visibility = ["//deploy:__pkg__"],
)

exports_files(["resident_plugins-1.dist-info/entry_points.txt"])

filegroup(
    name = "torch",
    srcs = glob(["resident/torch/*.py"]),
    visibility = ["//deploy:__pkg__"],
)
