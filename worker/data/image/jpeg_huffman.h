/* Replaces libjpeg's Huffman decoder for sequential JPEGs, where that stage takes most of the time.
 * One lookup gives a coefficient's position and value, from input whose byte stuffing is already
 * removed. The coefficients are exactly libjpeg's.
 *
 * It accepts only flawless data, and calls `error_exit` on anything else. The caller must then
 * decode the file again without it, so that libjpeg alone judges whether a file is damaged. */
#pragma once

#include <stdio.h>

#include <jpeglib.h>

/* Call after jpeg_start_decompress, with the whole file in the source's buffer. It takes over
 * `client_data`. It does nothing to a JPEG that has several scans or arithmetic coding. */
void yk_jpeg_huffman_install(j_decompress_ptr jpeg);
