# These link only with --config=fuzz. Use run.sh.
[
    cc_binary(
        name = name,
        srcs = [
            name + ".c",
            "fuzz.h",
        ],
        tags = ["manual"],
        deps = [library],
    )
    for name, library in [
        ("array", "//worker/data:array"),
        ("flags", "//cli:flags"),
        ("gzip", "//worker/data:gzip"),
        ("hosts", "//job:hosts"),
        ("job", "//job"),
        ("message", "//proto:roster"),
        ("position", "//server:position"),
        ("safetensors", "//base:safetensors"),
        ("secret", "//proto:secret"),
    ]
]
