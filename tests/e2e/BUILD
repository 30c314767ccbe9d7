package(default_visibility = ["//deploy:__pkg__"])

filegroup(
    name = "suite",
    srcs = glob(["*.py"]),
)

cc_binary(
    name = "api_test",
    srcs = [
        "api_from_c.c",
        "api_test.cc",
    ],
    deps = [
        "//client:resident",
        "@env//:gtest_main",
    ],
)
