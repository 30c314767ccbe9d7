load(":bundle.bzl", "archive", "relocatable_tree")

package(default_visibility = ["//visibility:public"])

exports_files(["assemble.py"])

PRODUCT = {
    "//:LICENSE": ".",
    "//client:headers": "include",
    "//client:libresident.so": "lib",
    "//client/cli:resident": "bin",
    "//client/python:package": "python/resident",
    "//proto:contract": "include/resident/v1",
    "//server:residentd": "bin",
}

# The end-to-end tests and the demo run from this, so they run what is shipped.
relocatable_tree(
    name = "tree",
    files = PRODUCT,
)

archive(
    name = "bundle",
    out = "resident.tar.gz",
    tree = ":tree",
)
