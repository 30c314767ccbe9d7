load("//bazel:cc.bzl", "cc_embeddable_library")

# It is never shipped.
cc_embeddable_library(
    name = "libfaults.so",
    srcs = ["faults.cc"],
    linkopts = ["-ldl"],
    visibility = ["//deploy:__pkg__"],
    exports = "exports.lds",
)
