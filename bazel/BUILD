package(default_visibility = ["//visibility:public"])

exports_files(["env.BUILD.tpl"])

config_setting(
    name = "asan",
    define_values = {"sanitizer": "address"},
)
