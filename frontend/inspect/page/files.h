// The other files of this folder, which the build puts into the library.
#pragma once

extern "C" {
[[gnu::visibility("hidden")]] extern const char lazyfuse_page_html[];
[[gnu::visibility("hidden")]] extern const char lazyfuse_page_css[];
[[gnu::visibility("hidden")]] extern const char lazyfuse_page_js[];
}
