load("//bazel:cc.bzl", "cuda_program")

package(default_visibility = [
    "//:__pkg__",
    "//deploy:__pkg__",
])

exports_files(["run_demo.sh"])

cuda_program(
    name = "row_sums",
    src = "row_sums.cu",
)

cuda_program(
    name = "demo_worker",
    src = "demo_worker.cu",
)

filegroup(
    name = "demo",
    srcs = [
        "demo.py",
        ":demo_worker",
    ],
)

filegroup(
    name = "examples",
    srcs = [
        "any_language.py",
        "app.py",
        "embedding_server.py",
        "grpcurl.sh",
        "rolling_update.py",
        "row_sums.cu",
        "workers.py",
        ":demo",
        ":row_sums",
    ],
)

filegroup(
    name = "go_client",
    srcs = glob(["go/*"]),
)
