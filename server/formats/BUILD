load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

cc_directory(
    name = "formats",
    visibility = [
        "//server/config:__pkg__",
        "//server/loader:__pkg__",
        "//server/service:__pkg__",
    ],
    deps = [
        "//common",
        "//server/base",
        "//server/model",
        "//server/sources",
        "@env//:absl",
        "@env//:zip",
    ],
)

cc_unit_test(
    name = "format_test",
    # These two parse 100 MB, which takes minutes under ASan.
    args = select({
        "//bazel:asan": ["--gtest_filter=-*ArchivesMembersShareOneLimit:*LongGgufStrings*"],
        "//conditions:default": [],
    }),
    deps = [
        ":formats",
        "//server/sources",
        "//tests/fuzz:specimens",
        "//tests/support:scratch",
    ],
)
