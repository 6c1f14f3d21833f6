"""How are ML-Agents' runs read?"""
