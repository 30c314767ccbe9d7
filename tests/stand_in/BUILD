load("//bazel:cc.bzl", "cc_embeddable_library")

# It answers for libnvidia-ml.so.1 too. It is never shipped.
cc_embeddable_library(
    name = "libcuda.so.1",
    testonly = True,
    srcs = [
        "contexts.cc",
        "copies.cc",
        "feeds.cc",
        "machine.cc",
        "machine.h",
        "memory.cc",
        "nvml.cc",
        "process.cc",
        "process.h",
        "resolver.cc",
        "streams.cc",
    ],
    linkopts = [
        "-Wl,-soname,libcuda.so.1",
        "-Wl,-Bsymbolic",
    ],
    visibility = ["//tests:__subpackages__"],
    exports = "exports.lds",
    deps = [
        "//client/streaming:kernels",
        "//common:fd",
        "//common:id",
        "//common:owned",
    ],
)
