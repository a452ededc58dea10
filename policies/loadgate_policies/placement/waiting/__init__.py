"""What becomes of a pod that every open node refuses: it may not evict others, and in time it gets one anyway."""
