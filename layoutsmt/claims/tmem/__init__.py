"""Claims about tensor memory: loads and stores, `tcgen05.cp`, scale factors and pools."""
