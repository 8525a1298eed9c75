#pragma once
#include <cstdlib>
inline int tune(const char* name, int usual) { const char* v = getenv(name); return v ? atoi(v) : usual; }
