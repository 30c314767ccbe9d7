cc_library(
    name = "scratch",
    testonly = True,
    hdrs = ["scratch.h"],
    visibility = ["//visibility:public"],
    deps = ["//common"],
)

filegroup(
    name = "harness",
    srcs = glob(["*.py"]),
    visibility = ["//deploy:__pkg__"],
)
