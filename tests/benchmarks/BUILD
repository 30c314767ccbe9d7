load("//bazel:cc.bzl", "cuda_program")

package(default_visibility = ["//deploy:__pkg__"])

cuda_program(
    name = "time_acquire",
    src = "time_acquire.cu",
)

filegroup(
    name = "programs",
    srcs = [":time_acquire"],
)

filegroup(
    name = "scripts",
    srcs = glob(["*.py"]),
)
