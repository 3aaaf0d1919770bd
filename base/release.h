/* The release of Yoke that this build is of, which users know as its version. */
#pragma once

/* Three numbers, such as "1.4.0". The build takes them from python/yoke/_version.py. */
extern const char yk_release[];
